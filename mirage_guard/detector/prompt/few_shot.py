"""Take the few-shot examples out of a prompt. They describe other images than the request's."""

import re
from itertools import batched

_FLAGS = re.IGNORECASE | re.MULTILINE
_LINE_START = r"^[ \t*#>-]{0,40}+"
_COLON = r" ?[:：]\*{0,2}"
_EXAMPLE = (
    r"(?:\b(?:examples?|ejemplos?|exempl[eo]s?|esempio?|beispiele?|примеры?"
    r"|sample (?:output|response|answer)s?)\b|示例|例子|例如|力例|^例)"
)
# Most prompts have none of these, and are spared the slow patterns.
_CUE_STEMS = ("ample", "empl", "esempi", "beispiel", "пример", "例", "for instance", "e.g.")
_CUE = rf"{_EXAMPLE}(?: \w{{1,20}}){{0,3}}{_COLON}"  # "Examples of good captions:"
_TITLE = rf"^[ \t]{{0,40}}+(?:#{{1,6}} |\*\*)(?:[\w-]{{1,20}} )?{_EXAMPLE}(?: \w{{1,20}})?\**+$"
_QUESTION_LABEL = (
    r"(?:q|question|user|human|input|frage|pregunta|pergunta|domanda|вопрос|问题?|質問)"
    rf" ?\d{{0,2}}\**+{_COLON}"
)
_ANSWER_LABEL = (
    r"(?:a(?!:.{0,200}(?: |\n[ \t]*+)b:)"  # "A:" before "B:" is an option.
    r"|answer|assistant|ai|output|response|antwort|réponse|respuesta|resposta|risposta|ответ"
    rf"|答案?|回答) ?\d{{0,2}}\**+{_COLON}"
)
_TASK_LABEL = (
    r"(?:task|instructions?|request|now|tarea|tarefa|tâche|compito|aufgabe|задача|задание"
    rf"|任务|タスク){_COLON}"
)
# A question or task with no answer under it is the request, and ends the examples.
_UNANSWERED = (
    rf"{_QUESTION_LABEL}.*+(?!\n\W{{0,40}}{_ANSWER_LABEL})"
    rf"|{_TASK_LABEL}.*+(?!\n\W{{0,40}}\w{{1,20}}[:：]\s*+\S)"
)
# An example goes on over fenced blocks, list items, quotes, JSON, and lines like "Caption: ...".
_MARKED_LINE = r"\n\s{0,80}+(?:```[^`]{0,4000}+```|(?:[-*•>] |\d{1,2}[.)] |[\"“「{}\]]|\[\W).*)"
_LABELLED_LINE = rf"\n[ \t]{{0,40}}+(?!{_UNANSWERED})\w{{1,20}}[:：].*"
_MORE_LINES = rf"(?:{_MARKED_LINE}|{_LABELLED_LINE})*+"
# After a heading: the next line unless it asks something, JSON, or the rest of a statement.
_FIRST_LINE = r"[ \t]*+(?:$(?:\n[ \t]*+\w[^\n?？:：]*+$)?|[{\[].*|[^\n.?!。？]{1,300}+(?:[.!。]|$))"

_TAG = re.compile(r"<(/?)(?:[a-z]{1,12}[_-]){0,3}examples?(?:[ _\d][^<>\n]{0,80})?(?<!/)>", _FLAGS)
_QUESTION = re.compile(rf"(?={_LINE_START}{_QUESTION_LABEL})", _FLAGS)
_ANSWER = re.compile(
    rf"(?:{_LINE_START}|(?<=[?？] )){_ANSWER_LABEL}[ \t]*+"
    rf"(?:\S.*|\n[ \t]*+\w.*|(?=\n[ \t]*+\S)){_MORE_LINES}",
    _FLAGS,
)
_UNDER_HEADING = re.compile(rf"({_CUE}|{_TITLE}){_FIRST_LINE}{_MORE_LINES}", _FLAGS)
# A lone heading may introduce the request: "Example 2: Find x.", "An example bill: read it."
_BEFORE_REQUEST = re.compile(
    rf"(?:(?<=\w )(?<!for ){_CUE}|{_EXAMPLE} ?\d[\d.]{{0,5}}{_COLON}) *+\w", _FLAGS
)
_QUOTED = re.compile(
    rf"(?:{_CUE}|\b(?:for example|for instance|e\.g\.)[,:]?)"
    r"(?:,?(?: or)? ?[\"“][^\"”\n]{1,400}+[\"”])++",
    _FLAGS,
)


def without_examples(prompt: str) -> str:
    """The prompt, less `<example>` blocks, answered questions, and what follows "Example:"."""
    before, *turns = _QUESTION.split(_outside_tags(prompt.replace("\r\n", "\n")))
    has_several = len(turns) > 1
    # The last question is the request, unless the prompt goes on after its answer.
    request = turns.pop() if turns and not (_after_answer(turns[-1]) or "").strip() else ""
    if has_several:
        turns = [_after_answer(turn) or turn for turn in turns]
    text = "".join([before, *turns])
    lower = text.lower()
    if any(stem in lower for stem in _CUE_STEMS):
        text = _QUOTED.sub("", text)
        shorter, headings = _UNDER_HEADING.subn(r"\1\n\n", text)
        text = text if headings == 1 and _BEFORE_REQUEST.search(text) else shorter
    text = f"{text}\n{request}"
    return text if any(map(str.isalpha, text)) else prompt


def _outside_tags(text: str) -> str:
    """A tag that is never closed hides nothing."""
    first, *rest = _TAG.split(text)
    kept, opened = [first], []
    for slash, following in batched(rest, 2, strict=True):
        if not slash:
            opened.append(len(kept))
        elif opened:
            del kept[opened.pop() :]
        kept.append(following)
    return " ".join(kept)


def _after_answer(turn: str) -> str | None:
    answer = _ANSWER.search(turn)
    return f"\n{turn[answer.end() :]}" if answer else None
