"""Sentences, slots, stock replies and candidates."""

import numpy as np

from gametape.episode import Conversation
from gametape.text_critic.candidates import find_candidates
from gametape.text_critic.sentences import TurnSentences
from gametape.text_critic.slots import find_slot_words, hash_word, mask_slots
from gametape.text_critic.stock_replies import StockReplies
from tests.support import create_episode

NAMES = ["Ann", "Bob", "Cy", "Dee", "Ed", "Flo"]


def create_conversations(*texts):
    return [Conversation([{"role": "user", "content": text}]) for text in texts]


def create_call(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "track", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def test_fields_hold_the_sentences_before_each_reply():
    turns = TurnSentences.from_episodes([create_episode("A. B?", "C", "D!\nA.", "E", "unanswered")])
    fields = {
        name: [{turns.sentences[i] for i in row.nonzero()[0]} for row in matrix.toarray()]
        for name, matrix in turns.fields.items()
    }
    assert fields == {
        "observation": [{"A.", "B?"}, {"D!", "A."}],
        "context": [{"A.", "B?"}, {"A.", "B?", "D!"}],
        "previous_reply": [set(), {"C"}],
        "earlier_replies": [set(), {"C"}],
        "reply": [{"C"}, {"E"}],
    }
    assert turns.depth.tolist() == [0, 1]


def test_names_and_identifiers_are_masked_but_rare_alternatives_are_not():
    slot_words = find_slot_words(
        [*(f"I am {name}." for name in NAMES), "It is lost.", "It is late."]
    )
    assert mask_slots("Bob, parcel K482 is late.", slot_words) == "#, parcel # is late."


def test_a_stock_reply_copies_its_slots_from_the_new_conversation():
    conversations = create_conversations("Ann, K482", "Bob, Z100", "Bob, Z100 or Z200", "Ann")
    replies = [
        create_call({"id": "K482", "name": "Ann"}),
        create_call({"id": "Z100", "name": "Bob"}),
        create_call({"id": "Z999", "name": "Bob"}),
        {"role": "assistant", "content": 'Take "30%" off.'},
    ]
    stock = StockReplies(conversations, replies, set(map(hash_word, NAMES)))
    assert stock.template_ids.tolist() == [0, 0, 1, 2]
    assert [stock.fill_template(0, row) for row in range(4)] == [*replies[:2], None, None]
    assert stock.fill_template(2, 0) == replies[3]


def test_a_rare_kind_of_state_gets_candidates_only_from_its_own_kind():
    rng, is_rare = np.random.default_rng(0), np.arange(1000) < 50
    states = (rng.normal(size=(1000, 8)) + 20 * is_rare[:, None]).astype(np.float32)
    candidates = find_candidates(states, 300, rng)
    assert (is_rare[candidates] == is_rare[:, None]).all()
    assert len(set(candidates[-1])) == 300


def test_a_long_history_keeps_its_oldest_and_latest_sentences():
    turns = TurnSentences.from_episodes([create_episode(*map(str, range(2000)))])
    context = {int(turns.sentences[i]) for i in turns.fields["context"][[-1]].indices}
    assert context == {*range(0, 128, 2), *range(1616, 2000, 2)}
