"""Deal or No Deal: return and language metrics, and their text output."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from deal_or_no_deal_game import Negotiation
from deal_or_no_deal_task import SELECTION, Row, build_episodes, format_system_prompt

from gametape.episode import Policy
from gametape.evaluation.intervals import Estimate

Trigram = tuple[str, ...]
Metrics = dict[str, Any]


def extract_trigrams(utterance: str) -> list[Trigram]:
    """Boundary markers are included, so that utterances of one or two words are measured too."""
    words = ["<s>", *(utterance.split() or [""]), "</s>"]
    return [tuple(words[index : index + 3]) for index in range(len(words) - 2)]


def collect_trigrams(rows: Iterable[Row]) -> set[Trigram]:
    return {
        trigram for row in rows for text in row.utterances for trigram in extract_trigrams(text)
    }


def measure_language(games: Sequence[Negotiation], known_trigrams: set[Trigram]) -> Metrics:
    """Measure seat 0's utterances, excluding `SELECTION`."""
    by_game = [[text for text in game.get_utterances(0) if text != SELECTION] for game in games]
    utterances = [text for texts in by_game for text in texts]
    trigram_lists = [extract_trigrams(text) for text in utterances]
    is_known = [trigram in known_trigrams for trigrams in trigram_lists for trigram in trigrams]
    loop_count = sum(len(set(trigrams)) < len(trigrams) for trigrams in trigram_lists)
    repeat_count = sum(len(texts) - len(set(texts)) for texts in by_game)
    utterance_count = max(len(utterances), 1)
    return {
        "known_trigram_rate": sum(is_known) / max(len(is_known), 1),
        "loop_rate": loop_count / utterance_count,
        "repeat_rate": repeat_count / utterance_count,
        "distinct_rate": len(set(utterances)) / utterance_count,
    }


def estimate_mean(values: Sequence[float], games: Sequence[Negotiation]) -> list[float]:
    """Return the mean and its 95% interval. Games of one scenario are one correlated sample."""
    estimate = Estimate.from_samples(values, [game.scenario.key for game in games])
    return [estimate.mean, estimate.low, estimate.high]


def measure_games(
    games: Sequence[Negotiation], clone_games: Sequence[Negotiation], known_trigrams: set[Trigram]
) -> Metrics:
    """`clone_games` are the clone's games on the same scenarios, for the paired difference."""
    returns = [game.compute_return(0) for game in games]
    gains = [r - game.compute_return(0) for r, game in zip(returns, clone_games, strict=True)]
    outcome_counts = Counter(game.get_outcome() for game in games)
    return {
        **dict(zip(("return", "low", "high"), estimate_mean(returns, games), strict=True)),
        **dict(zip(("gain", "gain_low", "gain_high"), estimate_mean(gains, games), strict=True)),
        "agreement_rate": outcome_counts["agreement"] / len(games),
        "partner_return": fmean(game.compute_return(1) for game in games),
        "mean_utterance_count": fmean(len(game.utterances) for game in games),
        **measure_language(games, known_trigrams),
        "outcome_counts": dict(outcome_counts),
    }


def measure_human_rows(rows: Sequence[Row], known_trigrams: set[Trigram]) -> Metrics:
    games = [Negotiation(row.scenario, list(row.utterances)) for row in rows]
    return {
        "return": fmean(row.reward for row in rows),
        "agreement_rate": fmean(row.share is not None for row in rows),
        **measure_language(games, known_trigrams),
    }


def measure_share_accuracy(share_policy: Policy, rows: Sequence[Row]) -> float:
    """Return the fraction of human agreements after which the policy states the logged share."""
    episodes = build_episodes([row for row in rows if row.share is not None], "accuracy")
    replies = share_policy.reply([episode.get_conversation_before(-1) for episode in episodes])
    pairs = zip(replies, episodes, strict=True)
    return fmean(reply.strip() == episode.messages[-1]["content"] for reply, episode in pairs)


def format_dialogue(game: Negotiation) -> str:
    names = ("policy", "partner")
    lines = [f"({names[seat]}: {format_system_prompt(game.scenario, seat)})" for seat in (0, 1)]
    for index, utterance in enumerate(game.utterances, start=game.scenario.first_seat):
        lines.append(f"{names[index % 2]}: {utterance}")
    lines += [f"{names[seat]} share: {reply}" for seat, reply in enumerate(game.share_replies)]
    lines.append(f"({game.get_outcome()}: {game.compute_return(0)} to {game.compute_return(1)})")
    return "\n".join(f"  {line}" for line in lines)


def format_table(results: Mapping[str, Mapping[str, Metrics]], human: Metrics) -> str:
    """Format `results[policy][partner]`, followed by the reference row of the human dialogues."""

    def format_rates(metrics: Metrics) -> str:
        keys = ("agreement_rate", "known_trigram_rate", "loop_rate", "repeat_rate", "distinct_rate")
        return "".join(f"{metrics[key]:>10.1%}" for key in keys)

    rate_titles = ("agreed", "trigrams", "loops", "repeats", "distinct")
    lines = [
        f"{'policy':<18}{'against':<11}{'return [95%]':<20}{'gain over sft [95%]':<22}partner"
        + "".join(f"{title:>10}" for title in rate_titles)
    ]
    for policy_name, by_partner in results.items():
        for partner_name, metrics in by_partner.items():
            score = "{return:.2f} [{low:.2f}, {high:.2f}]".format_map(metrics)
            gain = "{gain:+.2f} [{gain_low:+.2f}, {gain_high:+.2f}]".format_map(metrics)
            lines.append(
                f"{policy_name:<18}{partner_name:<11}{score:<20}{gain:<22}"
                f"{metrics['partner_return']:7.2f}{format_rates(metrics)}"
            )
    lines.append(f"{'human':<18}{'human':<11}{human['return']:<49.2f}{format_rates(human)}")
    lines.append(
        "trigrams: word trigrams that occur in the training file. loops: utterances that contain a "
        "trigram twice.\nrepeats: utterances that duplicate one in the same game. distinct: unique "
        "utterances over all games."
    )
    return "\n".join(lines)
