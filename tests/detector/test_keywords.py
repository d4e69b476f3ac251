import pytest

from mirage_guard.detector.keywords import mentions

REQUESTS = {
    "quality": [
        "Why is my photo blurry?",
        "How come this came out so soft? Did I miss FOCUS?",
        "Warum ist mein Foto so unscharf?",
        "¿Por qué salió borrosa mi foto?",
        "Pourquoi ma photo est-elle floue ?",
        "Perché la foto è venuta sfocata?",
        "Waarom is mijn foto wazig?",
        "Dlaczego zdjęcie jest rozmazane?",
        "Fotoğrafım neden bulanık çıktı?",
        "Tại sao ảnh của tôi bị mờ?",
        "Kenapa foto saya buram?",
        "Почему фото получилось размытым?",
        "لماذا صورتي غير واضحة؟",
        "למה התמונה מטושטשת?",
        "मेरी फोटो धुंधली क्यों है?",
        "ทำไมรูปถึงเบลอ",
        "사진이 왜 흐릿하게 나왔나요?",
        "なぜ写真がぼやけているの？",
        "为什么我拍的照片这么糊？",
    ],
    "reading": [
        "What's the total?",
        "Wie hoch ist der Rechnungsbetrag?",
        "¿Cuál es el importe de la factura?",
        "Quel est le montant ?",
        "Какая сумма в чеке?",
        "영수증 합계가 얼마예요?",
        "このレシートの合計は？",
        "这张发票的金额是多少？",
    ],
    "sight": [
        "What colour is the car?",
        "Welche Farbe hat das Auto?",
        "¿De qué color es el coche?",
        "Какого цвета машина?",
        "車は何色ですか？",
        "这辆车是什么颜色？",
    ],
    "sound": [
        "What does she say about the colour?",
        "Was sagt er über die Farbe?",
        "Que dit-elle de la couleur ?",
        "Что он говорит о цвете?",
        "他提到了什么颜色？",
    ],
}


@pytest.mark.parametrize(
    ("topic", "text"), [(topic, text) for topic, texts in REQUESTS.items() for text in texts]
)
def test_a_topic_is_found_in_any_language(topic, text):
    assert mentions(text, topic)


@pytest.mark.parametrize(
    "text",
    ["Is the bread ready?", "Quelle race de chien ?", "Was für ein Tier?", "这是什么动物？", ""],
)
def test_other_requests_mention_none(text):
    assert not any(mentions(text, topic) for topic in REQUESTS)
