"""What a label is to a camera-trap tool, which tells animals from people, vehicles and nothing."""

ANIMAL, HUMAN, VEHICLE, BLANK, UNKNOWN = KINDS = "animal", "human", "vehicle", "blank", "unknown"

_OTHER_WORDS = {"person": HUMAN, "people": HUMAN, "homo sapiens": HUMAN, "empty": BLANK}


def kind_seen(label: str) -> str:
    """In Camtrap DP's words."""
    word = label.casefold().replace("_", " ")
    return word if word in KINDS else _OTHER_WORDS.get(word, ANIMAL)
