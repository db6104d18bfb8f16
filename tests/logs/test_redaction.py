from collections import Counter

import pytest

from gametape.logs.redaction import redact_value

FILLER = "aB3" * 12  # joined to its prefix here, so that no scanner takes this file for a leak
SECRETS = {
    "EMAIL": ["ann.lee+x@mail.example.org", "zoë@exämple.de"],
    "CARD": ["4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005"],
    "PHONE": [
        *("+44 20 7946 0958", "+14155550132", "+1 (415) 555-0132", "0049 30 901820"),
        *("(415) 555-0132", "415.555.0132", "1-800-555-0199", "020 7946 0958", "01 23 45 67 89"),
    ],
    "KEY": [
        *(prefix + FILLER for prefix in ("sk-", "sk-proj-", "ghp_", "hf_", "xoxb-", "AIza", "eyJ")),
        "AKIA" + "A1" * 8,
        "-----BEGIN RSA " + f"PRIVATE KEY-----\n{FILLER}\n-----END RSA PRIVATE KEY-----",
    ],
}


@pytest.mark.parametrize(
    ("kind", "secret"), [(k, s) for k, secrets in SECRETS.items() for s in secrets]
)
@pytest.mark.parametrize(
    "template", ["{}", "It is {}.", "a\n<{}>, b", '{{"x": "{}"}}', "1,{},x", "是{}。"]
)
def test_a_secret_is_replaced_and_its_surroundings_are_not(kind, secret, template):
    counts = Counter()
    assert redact_value(template.format(secret), counts) == template.format(f"[{kind}_1]")
    assert counts == {f"redacted_{kind.lower()}s": 1}


@pytest.mark.parametrize(
    "text",
    [
        "Order 4155550132 cost 1,234,567.89 on 2025-01-31 10:30:00, or 01-02-2025.",
        "Card 4111 1111 1111 1112 fails its check; pi is 3.4111111111111111.",
        "My password is incorrect, and the token: expired. See https://example.com:8080/a@b",
        "Version 10.20.30.4000 at 192.168.100.200; 100 200 300; @ann; +5 points",
        "risk-assessment-framework-2025 and sk-learn-compatible-estimators",
        "Call about order 12345678",
    ],
)
def test_other_text_is_unchanged(text):
    assert redact_value(text, Counter()) == text


def test_placeholders_are_consistent_within_an_episode():
    messages = [
        "hunter2!x, 4155550132",
        "A@x.com or b@x.com. My password is hunter2!x. Call me on 415 555 0132",
        {"to": "a@X.com", "phone": 2025550143, "url": "db://me:pw@host", "count": 12345678},
    ]
    assert redact_value(messages, Counter()) == [
        "[KEY_1], [PHONE_1]",
        "[EMAIL_1] or [EMAIL_2]. My password is [KEY_1]. Call me on [PHONE_1]",
        {"to": "[EMAIL_1]", "phone": "[PHONE_2]", "url": "db://me:[KEY_2]@host", "count": 12345678},
    ]


def test_nothing_that_is_stored_holds_a_secret_unless_the_setting_is_off(read):
    mail = "ann@example.org"
    call = {"function": {"name": "send", "arguments": f'{{"to": "{mail}"}}'}}
    reply = {"role": "assistant", "content": mail, "tool_calls": [call], "reasoning_content": mail}
    record = {"id": mail, "messages": [reply], "tools": [{"about": mail}], "note": mail}
    first, second = read([record, record | {"id": "bob@example.org"}], keep=["note"])
    assert "example.org" not in repr([first, second]) and first.group != second.group
    assert repr(read([record], keep=["note"], redact=False)).count(mail) == 7
