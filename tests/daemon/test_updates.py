"""Models that reach the real daemon over Mosquitto, and those that it trains at night."""

from datetime import timedelta

from dayshape.analysis.model import encode_model
from dayshape.daemon.clock import DrivenClock
from dayshape.records.readings import DAY_S
from dayshape.storage.models import ModelStore
from dayshape.storage.signing import read_key, sign, write_key_pair
from tests.support.daemon import berlin_s, daemon_thread, write_config
from tests.support.models import (
    NOW,
    TODAY,
    admit,
    edited,
    fails,
    serving,
    store_days,
    succeeds,
    successor,
    trained,
    with_nan_weight,
    with_reversed_weights,
)
from tests.support.mosquitto import Observer, wait_for

TOPIC = "dayshape/home/model/update"
TAKES_UPDATES = {"public_key_file": "fleet.pub"}


def gateway(folder, port, updates, until=TODAY):
    store_days(folder, 40, until)
    write_key_pair(folder / "fleet.key")
    return write_config(folder, port, updates=updates)


def signed(folder, model, home="home", key="fleet.key"):
    content = model if isinstance(model, bytes) else encode_model(model)
    return sign(content, home, read_key(folder / key, "private"))


def journal(folder):
    attempts = ModelStore(folder / "state").journal().attempts
    return [(attempt.source, attempt.outcome) for attempt in reversed(attempts)]


def updates_shown(observer, condition):
    health = observer.latest("health", lambda health: condition(health["model_updates"]))
    return health["model_updates"]


def forecast_by(observer, model):
    observer.latest("forecast/tomorrow", lambda forecast: forecast["model"] == model.id)


def test_each_bad_update_leaves_the_old_model_serving_and_says_why(mosquitto, tmp_path):
    config = gateway(tmp_path, mosquitto.port, TAKES_UPDATES)
    admit(config, old := trained(config))
    write_key_pair(tmp_path / "other.key")
    new = successor(old)
    good = signed(tmp_path, new)
    bad = [
        ("does not verify", good.replace(b'"days":', b'"dayr":', 1)),
        ("no signature", encode_model(new)),
        ("does not verify", signed(tmp_path, new, key="other.key")),
        ("signed for another home", signed(tmp_path, new, "barn")),
        ("truncated", good[: good.rindex(b",", 0, -999) + 1]),
        ("larger than the limit", good + b" " * 1_500_000),
        ("NaN", signed(tmp_path, with_nan_weight(new))),
        ("older", signed(tmp_path, successor(old, hours=-1))),
        ("upgrade dayshape", signed(tmp_path, edited(new, format=99))),
        ("clearly worse", signed(tmp_path, with_reversed_weights(old))),
    ]
    clock = DrivenClock(NOW.timestamp() + 1)
    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        forecast_by(observer, old)
        observer.publish_all((TOPIC, payload) for _, payload in bad)
        shown = updates_shown(observer, lambda shown: len(shown) == len(bad) + 1)
        assert serving(config).id == old.id

        observer.publish(TOPIC, good)
        forecast_by(observer, new)

    reasons = [attempt["reason"] for attempt in shown if attempt["outcome"] == "refused"]
    for cause, _ in bad:
        reasons.remove(next(reason for reason in reasons if cause in reason))


def test_a_retained_update_arrives_late_and_a_restart_does_not_judge_it_again(mosquitto, tmp_path):
    config, file = gateway(tmp_path, mosquitto.port, TAKES_UPDATES), tmp_path / "model.json"
    succeeds("train", "-c", config, "--out", file)
    assert "no signature" in fails("model", "publish", file, "-c", config)
    succeeds("model", "sign", file, "--key", tmp_path / "fleet.key")
    succeeds("model", "publish", tmp_path / "model.signed.json", "-c", config)
    clock = DrivenClock(NOW.timestamp())

    with Observer(mosquitto.port) as observer:
        with daemon_thread(config, clock):
            observer.latest("day", lambda day: not day["model"].startswith("starter"))
            succeeds("model", "rollback", "-c", config)
            observer.latest("day", lambda day: day["model"].startswith("starter"))
            succeeds("model", "publish", tmp_path / "model.signed.json", "-c", config)
            updates_shown(observer, lambda shown: "Only --force" in str(shown))
        with daemon_thread(config, clock):
            observer.latest("status", lambda status: status == "online")
            # Updates are judged in order, so the retained one would come before this.
            observer.publish(TOPIC, signed(tmp_path, later := successor(trained(config))))
            forecast_by(observer, later)

    assert journal(tmp_path) == [
        ("mqtt", "installed"),
        ("rollback", "rolled_back"),
        ("mqtt", "refused"),
        ("mqtt", "installed"),
    ]


def test_without_a_public_key_no_model_is_taken(mosquitto, tmp_path):
    config = gateway(tmp_path, mosquitto.port, {"train_nightly": False})
    with Observer(mosquitto.port) as observer, daemon_thread(config, DrivenClock(NOW.timestamp())):
        observer.publish(TOPIC, signed(tmp_path, trained(config)), retain=True)
        (attempt,) = updates_shown(observer, bool)

    assert "updates.public_key_file" in attempt["reason"]
    assert serving(config).is_starter


def test_a_missed_night_is_made_up(mosquitto, tmp_path):
    config = gateway(tmp_path, mosquitto.port, {})
    admit(config, trained(config, NOW - timedelta(hours=30)))

    with daemon_thread(config, DrivenClock(NOW.timestamp())):
        wait_for(lambda: journal(tmp_path)[1:] == [("nightly", "installed")], "the missed night")


def test_a_fresh_model_serves_until_the_next_night(mosquitto, tmp_path):
    config = gateway(tmp_path, mosquitto.port, {}, until=TODAY + timedelta(1))
    admit(config, trained(config, NOW - timedelta(hours=5)))
    clock = DrivenClock(NOW.timestamp())

    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        observer.latest("health", lambda health: health["model"])
        clock.advance_to(berlin_s("2026-06-11 04:09"))
        observer.latest("day", lambda day: day["date"] == "2026-06-10")
        assert len(journal(tmp_path)) == 1
        clock.advance_to(berlin_s("2026-06-11 04:11"))
        wait_for(lambda: serving(config).last_date == TODAY, "the night's model")
        forecast_by(observer, serving(config))

    assert journal(tmp_path)[1:] == [("nightly", "installed")]


def test_failed_training_shows_in_health_and_is_tried_again_later(mosquitto, tmp_path):
    config, clock = gateway(tmp_path, mosquitto.port, {}), DrivenClock(NOW.timestamp())
    (obstacle := tmp_path / "state" / "models").write_text("not a folder")

    def has_failed(health):
        return "Training failed" in " ".join(health["problems"])

    with Observer(mosquitto.port) as observer, daemon_thread(config, clock):
        observer.latest("health", has_failed)
        obstacle.unlink()
        clock.advance_to(clock.now_s() + 500)
        observer.latest("health", lambda health: health["time"].startswith("2026-06-10T10:08"))
        assert journal(tmp_path) == []
        clock.advance_to(clock.now_s() + DAY_S / 24)
        observer.latest("health", lambda health: not has_failed(health))

    assert journal(tmp_path) == [("nightly", "installed")]
