"""Small words that Korean and Arabic write joined to a noun, as patterns for a form's edges."""

# Some Korean particles have one shape after a vowel and another after a consonant. Keeping them apart
# stops 차이 (difference) from counting as 차 (tea).
_AFTER_VOWEL = "가|는|를|와|랑|나|야|라고|라는|라면|란|예요|였다|였어요|였습니다|다"
_AFTER_CONSONANT = (
    "이|은|을|과|으로|이랑|이나|이야|이라고|이라는|이라면|이란|이에요|이었다|이었어요|이었습니다"
)
_AFTER_EITHER = (
    "의|에|에서|에게|한테|께|로|로서|로써|도|만|까지|부터|보다|처럼|마다|조차|밖에|하고|이다|입니다"
)
_SECOND = "는|은|도|만|의|이|을"  # as in 에서는 and 만을

# And, so; then with, like, to; then the article, whose first letter is dropped after "to".
_ARABIC_ARTICLE = "[وف]?(?:[بك]?ال|لل)"


def after(last: str) -> str:
    """The particles that may follow a word that ends in this character."""
    shapes = [_AFTER_VOWEL, _AFTER_CONSONANT]  # a foreign word's sound is unknown
    if "가" <= last <= "힣":
        shapes = [_AFTER_CONSONANT if (ord(last) - ord("가")) % 28 else _AFTER_VOWEL]
    particle = "|".join([*shapes, _AFTER_EITHER, f"들(?:{_AFTER_CONSONANT}|{_AFTER_EITHER})?"])
    return f"(?:(?:{particle})(?:{_SECOND})?)?"


def before(form: str) -> tuple[str, str]:
    """What may precede the form, and the form less any article that this then stands for."""
    if not "\u0621" <= form[0] <= "\u064a":
        return "", form
    return (
        (_ARABIC_ARTICLE, form[2:])
        if form.startswith("ال") and form[2:]
        else (f"(?:{_ARABIC_ARTICLE})?", form)
    )
