"""The customer messages of the help desk. No phrasing occurs in two splits."""

from dataclasses import dataclass

NAMES = {
    "router": ("router", "modem"),
    "television": ("television", "TV"),
    "printer": ("printer", "copier"),
}


@dataclass(frozen=True)
class Phrasings:
    complaints: tuple[str, ...]
    yes: tuple[str, ...]
    no: tuple[str, ...]


def _parse_phrasings(complaints: str, yes: str, no: str) -> Phrasings:
    return Phrasings(*(tuple(map(str.strip, text.split("|"))) for text in (complaints, yes, no)))


PLAIN = _parse_phrasings("My {} is broken.", "Yes.", "No.")
PHRASINGS = {
    "train": _parse_phrasings(
        """My {} is broken. | The {} has stopped working. | Something is wrong with our {}. |
        Hi, I can't get the {} to work. | Our new {} died last night. | Help, the {} is down! |
        I have a problem with my {}. | Why won't this {} start? | The {} keeps failing. |
        Hello. My {} does nothing at all. | Please look at my {}, it's faulty. | {} not working""",
        """Yes. | Yeah. | Yep. | That's right. | Correct. | Yes, I just checked. | Indeed. |
        Sure, all the time. | I think so, yes. | Absolutely. | Definitely, since this morning. |
        Oh yes, constantly.""",
        """No. | Nope. | Nah. | Not at all. | Negative. | No, I just checked. | Never. |
        I don't think so. | Not that I can tell. | Definitely not. | Not since this morning. |
        Oh no, nothing like that.""",
    ),
    "validation": _parse_phrasings(
        """The {} gave up on me today. | I'm having trouble with the {} again. |
        Can you fix a dead {}? | Good morning, our {} is acting up.""",
        "Yup. | Yes, exactly. | I checked, and yes. | Certainly. | Yeah, all day long.",
        "Not really. | No, nothing. | I checked, and no. | Certainly not. | Nope, not once.",
    ),
    "test": _parse_phrasings(
        """That {} you sold me is useless. | We can't use the {} any more. |
        Is there anyone who repairs a {}? | Sorry to bother you, but my {} went wrong.""",
        """Yes, as it happens. | Exactly right. | Yeah, I'm afraid so. | Now that you ask, yes. |
        Sure.""",
        """No, as it happens. | Not in the least. | I'm afraid not. | Now that you ask, no. |
        Nah, never.""",
    ),
}
