from trainmedic.agent.reporter import is_write_due


def due(node, written, complete=True):
    return is_write_due(written, node.report, node.now, complete=complete)


def test_nothing_but_the_heartbeat_is_written_while_nothing_changes(node):
    written = node.report
    node.wait(seconds=299)
    node.read(corrected=500)
    node.edac(corrected=5)
    node.xid(13)
    node.report = node.report.replace(kernel_log_sequence=10**6, sources=written.sources)
    assert not due(node, written)

    node.wait(seconds=1)
    assert due(node, written)


def test_a_new_fault_and_its_clearing_are_written_at_once(node):
    written = node.report
    node.read(uncorrected=1)
    assert due(node, written, complete=False)

    written = node.report
    node.read()
    assert due(node, written)


def test_lesser_news_waits_a_moment(node):
    node.read(uncorrected=1)
    written = node.report
    node.read(uncorrected=2)
    assert not due(node, written)

    node.wait(seconds=2)
    assert due(node, written)


def test_a_new_boot_is_not_written_until_it_has_been_read(node):
    node.xid(46)
    written = node.report
    node.reboot()

    assert not due(node, written, complete=False)
    assert not due(node, node.report, complete=False)
    assert due(node, written)
