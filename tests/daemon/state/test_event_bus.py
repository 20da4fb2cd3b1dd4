from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.messages import ClockJumped, HealthChanged, LyricLineChanged


def raise_key_error(message):
    raise KeyError("secret")


def test_publish_delivers_only_to_subscribers_of_the_message_type():
    bus = EventBus()
    received = []
    bus.subscribe(ClockJumped, received.append)

    bus.publish(LyricLineChanged("line"))
    bus.publish(ClockJumped(5.0))

    assert received == [ClockJumped(5.0)]


def test_publish_from_a_handler_is_delivered_after_the_current_message():
    bus = EventBus()
    received = []
    bus.subscribe(ClockJumped, lambda _: bus.publish(LyricLineChanged("nested")))
    bus.subscribe(ClockJumped, received.append)
    bus.subscribe(LyricLineChanged, received.append)

    bus.publish(ClockJumped(5.0))

    assert received == [ClockJumped(5.0), LyricLineChanged("nested")]


def test_failing_subscriber_is_reported_in_health_and_does_not_affect_others(caplog):
    bus = EventBus()
    health = HealthMonitor(bus)
    received = []
    bus.subscribe(ClockJumped, raise_key_error)
    bus.subscribe(ClockJumped, received.append)

    for _ in range(10):
        bus.publish(ClockJumped(5.0))

    assert len(received) == 10
    assert health.current.warnings == ("The subscriber raise_key_error failed with KeyError.",)
    traceback_count = sum(1 for record in caplog.records if record.exc_info)
    assert traceback_count == 4  # failures 1, 2, 4 and 8


def test_failing_health_subscriber_does_not_cause_a_loop():
    bus = EventBus()
    health = HealthMonitor(bus)
    bus.subscribe(HealthChanged, raise_key_error)

    health.update_fields(track_count=1)

    assert len(health.current.warnings) == 1
