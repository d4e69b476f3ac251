import pytest

from mirage_guard import Reason
from mirage_guard.detector.prompt.few_shot import without_examples

# Every example is about a dog or pasta. The request goes at "@".
TEMPLATES = [
    "Answer like this.\n\nQ: What breed is this dog?\nA: Pug\n\nQ: Is it pasta?\nA: No\n\nQ: @\nA:",
    "Example 1:\nQuestion: Is the dog wet?\nAnswer: yes\nNow this one.\nQuestion: @\nAnswer:",
    "Example:\r\nQ: What breed is this dog?\r\nA: Pug\r\n\r\n@",
    "Example:\nQ: What breed is this dog?\nA: Pug\nQ: @\nA: Let us think step by step.",
    "Q: What breed is this dog? A: Pug\nQ: Is the pasta cooked? A: No\n@",
    "Q: What breed is this dog?\nA: Pug\n\nQ: @\nA:\n\nKeep it short.",
    "Question: Which is it?\nA: dog\nB: pasta\nAnswer: A\n\nQuestion: @\nA: yes\nB: no\nAnswer:",
    "User: What breed is this dog?\nAssistant:\nA small dog.\nUser: @\nAssistant:",
    "问：这只 dog 是什么品种？\n答：哈巴狗\n问：@\n答：",
    "@\n<examples>\n<example id='1'>A dog on a beach.</example>\nA plate of pasta.\n</examples>",
    "Use the <examples> below. @\n<few_shot_examples>A dog on a beach.</few_shot_examples>",
    '@ For example: "A dog catches a frisbee on a beach."',
    '@ Keep it short (e.g. "A dog on a beach" or "A plate of pasta").',
    '@\n\nExample output:\n{"caption": "A dog on a beach", "tags": ["dog", "beach"]}',
    '**Example response:**\n```json\n{\n  "answer": "A dog on a beach"\n}\n```\n@',
    "## Examples\n\n1. A dog on a beach.\n2. A plate of pasta.\n\n## Task\n@",
    "\n    Examples of good captions:\n    - A dog on a beach.\n    - A plate of pasta.\n\n    @",
    "Example 1:\nImage: a dog\nCaption: Woof!\n\nExample 2:\nImage: pasta\nCaption: Yum!\n\n@",
    "Example: A dog on a beach. @",
    "Example 1: A dog on a beach.\nExample 2: A plate of pasta.\n@",
    "@ For example: a dog on a beach.",
    "Example:\nA dog on a beach.\n@",
    "Examples:\n- A dog on a beach.\n- A plate of pasta.\nTask: @",
    'Example output: {"tag": "dog"}\nInstruction: @\nOutput:',
    "Example:\nTask: Name the dog.\nResult: Pug\nTask: @",
    "Q: Is the dog wet?\nA: yes\nQ: Is it pasta?\nA: no\nNow: @",
    "@\n\nBeispiele:\n- Ein dog am Strand.",
]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("request_", ["What is the date?", "Describe this image."])
def test_the_examples_go_and_the_request_stays(template, request_):
    text = without_examples(template.replace("@", request_))
    assert request_ in text
    assert "dog" not in text
    assert "pasta" not in text


@pytest.mark.parametrize(
    "prompt",
    [
        "Q: What is the total?\nQ: What is the date?",
        "Question: What breed is the dog?\nAnswer: Pug\nIs that answer right?",
        "Q1: Which is it?\nA: dog\nB: cat\nQ2: Where is it?\nA: beach\nB: park",
        "Q1: Which is it? A: dog B: cat\nQ2: Where is it? A: beach B: park\nAnswer each.",
        "Look at this example: which bone is broken?",
        "Example 2: Find the area of the triangle.\nShow your work.",
        "Solve example 3: find the area of the shaded circle.",
        "This is an example invoice: extract the total and the date.",
        "Here is an example: my dog's rash. Is it serious?",
        "Follow the examples above, then answer this:\nRead the receipt.",
        "Name any damage, for example a dent in the car's door.",
        "Reply in <example> tags. What is the total?",
        "<example>Find the angle x in the triangle.</example>",
    ],
)
def test_other_prompts_are_kept_whole(prompt):
    assert without_examples(prompt).split() == prompt.replace("<example> ", "").split()


@pytest.mark.parametrize("template", [TEMPLATES[0], TEMPLATES[9], TEMPLATES[15]])
def test_the_request_is_judged_rather_than_its_examples(detector, drawings, template):
    def reason(question):
        return detector.check(drawings["receipt"], template.replace("@", question)).reason

    assert reason("Describe this image.") is Reason.GENERAL_PROMPT
    assert reason("What is the total on this receipt?") is Reason.LOCAL_MATCH
    assert reason("Is the left lung clear?") is Reason.LOCAL_MISMATCH
