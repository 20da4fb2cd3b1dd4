from earmark.daemon.outputs.mqtt.outbox import MAX_EVENT_COUNT, Outbox


def drain_payloads(outbox):
    payloads = []
    while message := outbox.peek_message():
        outbox.acknowledge_message(message)
        payloads.append(message.payload)
    return payloads


def test_outbox_delivers_latest_retained_value_before_events():
    outbox = Outbox()
    outbox.enqueue_event("events", "started")
    outbox.set_retained("now_playing", "old")
    outbox.set_retained("now_playing", "new")

    assert drain_payloads(outbox) == ["new", "started"]


def test_outbox_repeats_unchanged_retained_value_only_on_request():
    outbox = Outbox()
    outbox.set_retained("now_playing", "value")
    drain_payloads(outbox)

    outbox.set_retained("now_playing", "value")
    assert drain_payloads(outbox) == []
    outbox.resend_retained()
    assert drain_payloads(outbox) == ["value"]


def test_full_outbox_drops_and_counts_oldest_events():
    outbox = Outbox()
    outbox.enqueue_event("events", "in flight")
    in_flight_message = outbox.peek_message()
    payloads = [str(index) for index in range(MAX_EVENT_COUNT + 2)]
    for payload in payloads:
        outbox.enqueue_event("events", payload)

    outbox.acknowledge_message(in_flight_message)

    assert drain_payloads(outbox) == payloads[2:]
    assert outbox.dropped_event_count == 3


def test_clear_retained_keeps_events():
    outbox = Outbox()
    outbox.set_retained("status", "online")
    outbox.enqueue_event("events", "stopped")

    outbox.clear_retained()

    assert drain_payloads(outbox) == ["stopped"]
