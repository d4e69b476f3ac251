"""google-genai, on the Gemini API or Vertex AI."""
