from contextlib import contextmanager

from support import traffic

import turnmeter


def test_every_recorded_exchange_gives_its_expected_values(provider, recorded):
    @contextmanager
    def in_turn(name):
        with turnmeter.turn(name):
            yield {}

    traffic.replay(provider, provider.url, in_turn)
    traffic.assert_expected_values()
