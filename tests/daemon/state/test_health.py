from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import Health, HealthMonitor
from earmark.daemon.state.messages import HealthChanged


def test_update_fields_publishes_only_changes():
    bus = EventBus()
    monitor = HealthMonitor(bus)
    messages = []
    bus.subscribe(HealthChanged, messages.append)

    monitor.update_fields(track_count=0, is_indexing=False)
    monitor.update_fields(track_count=3, is_indexing=False)
    monitor.update_fields(track_count=3)

    assert messages == [HealthChanged(Health(track_count=3))]


def test_set_warning_logs_once_and_lists_one_warning_per_subject(caplog):
    monitor = HealthMonitor(EventBus())

    monitor.set_warning("broker", "refused")
    monitor.set_warning("broker", "refused")
    monitor.set_warning("disk", "full")
    monitor.set_warning("broker", "unreachable")
    assert monitor.current.warnings == ("unreachable", "full")

    monitor.set_warning("broker", None)
    assert monitor.current.warnings == ("full",)
    assert caplog.messages == ["refused", "full", "unreachable"]
