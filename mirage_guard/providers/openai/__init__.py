"""OpenAI, Azure OpenAI and compatible servers."""
