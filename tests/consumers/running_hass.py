"""Real Home Assistant in a thread, with its real MQTT client on a real broker.

Its mDNS is left out, and so is its `http` component, which looks for a route to the internet and
may fall back to every interface. `ServingHass` starts that component's server on loopback itself.
"""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import yaml
from aiohttp import ThreadedResolver
from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.auth.models import TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN
from homeassistant.components import recorder
from homeassistant.components.energy.data import async_get_manager
from homeassistant.components.http.server import HomeAssistantHTTP
from homeassistant.components.recorder.db_schema import Statistics, StatisticsShortTerm
from homeassistant.components.recorder.models import StatisticMeanType
from homeassistant.config import async_hass_config_yaml
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers.aiohttp_client import DATA_RESOLVER
from homeassistant.helpers.recorder import async_initialize_recorder
from homeassistant.setup import async_setup_component

from dayshape.records.readings import DAY_S, HOUR_S, SLOT_S
from tests.support.home_assistant import COUNTER, PREFERENCES
from tests.support.mosquitto import free_port, wait_for


class RunningHass:
    """Entering it again is a restart: the registries stay in `folder`."""

    def __init__(self, folder, port, packages=(), **core_settings):
        self._folder, self._port = folder, port
        (folder / "packages").mkdir(parents=True)
        for name, text in dict(packages).items():
            (folder / "packages" / name).write_text(text)
        settings = yaml.safe_dump({"homeassistant": {"time_zone": "Europe/Berlin"} | core_settings})
        (folder / "configuration.yaml").write_text(
            f"{settings}  packages: !include_dir_named packages\n"
        )

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._start())
        return self

    def __exit__(self, *_):
        # It warns of any task that a stop cuts short, such as a write of its own registries.
        self.run(self.hass.async_block_till_done())
        self.run(self.hass.async_stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def call(self, action, **data):
        self.run(self.hass.services.async_call(*action.split("."), data, blocking=True))

    def states(self):
        return {state.entity_id: state.state for state in self.hass.states.all()}

    def wait(self, entity_id, condition=lambda state: state not in ("unknown", "unavailable")):
        """Wait for a state, given as its text or as a test of that, and return the whole of it."""

        def found():
            state = self.hass.states.get(entity_id)
            is_met = condition if callable(condition) else condition.__eq__
            return state if state and is_met(state.state) else None

        try:
            return wait_for(found, entity_id, timeout_s=30)
        except AssertionError as error:
            raise AssertionError(f"{error}; last: {self.hass.states.get(entity_id)}") from None

    def attribute(self, entity_id, name):
        """Wait for an attribute. They come on a topic of their own, so may follow the state."""
        return wait_for(lambda: self.hass.states.get(entity_id).attributes.get(name), name)

    async def _start(self):
        hass = self.hass = core.HomeAssistant(str(self._folder))
        loader.async_setup(hass)
        hass.config.skip_pip = True
        config = await async_hass_config_yaml(hass)
        hass.config_entries = config_entries.ConfigEntries(hass, config)
        assert await bootstrap.async_load_base_functionality(hass)
        hass.auth = await auth.auth_manager_from_config(hass, [], [])
        hass.http = await self._http()
        hass.config.components.update(["http", "file_upload"])
        hass.data[DATA_RESOLVER] = ThreadedResolver()
        await async_process_ha_core_config(hass, config["homeassistant"])
        for domain in ("homeassistant", "persistent_notification", "mqtt", *config):
            assert await async_setup_component(hass, domain, config), domain
        if not hass.config_entries.async_entries("mqtt"):
            await hass.config_entries.async_add(self._mqtt_entry())
        await self._before_start()
        await hass.async_start()

    async def _http(self):
        return SimpleNamespace(register_view=lambda _view: None)

    async def _before_start(self):
        pass

    def _mqtt_entry(self):
        return config_entries.ConfigEntry(
            domain="mqtt",
            title="Mosquitto",
            data={"broker": "127.0.0.1", "port": self._port, "protocol": "5"},
            options={},
            version=2,
            minor_version=1,
            source="user",
            unique_id=None,
            discovery_keys={},
            subentries_data=None,
        )


class ServingHass(RunningHass):
    """Also has the real WebSocket API, recorder and Energy dashboard, on 127.0.0.1 alone."""

    def __init__(self, folder, port):
        packages = {"serving.yaml": "websocket_api:\nrecorder:\nsensor:\nenergy:\nweather:\n"}
        place = {"latitude": 52.5163, "longitude": 13.3777, "country": "DE", "currency": "EUR"}
        super().__init__(folder, port, packages, **place)
        self.api_port, self.token = free_port(), None
        self.url = f"http://127.0.0.1:{self.api_port}"

    def set(self, entity_id, state, attributes=COUNTER):
        self.hass.states.set(entity_id, str(state), attributes)

    def live_in(self, counters):
        """Store a simulated home's statistics, and put it on the Energy dashboard."""
        self.run(self._live_in(counters))
        for entity_id, kwh in counters.kwh.items():
            self.set(entity_id, kwh[-1])

    def save_preferences(self, preferences):
        async def save():
            await (await async_get_manager(self.hass)).async_update(preferences)

        self.run(save())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(900)

    async def _live_in(self, counters):
        instance = recorder.get_instance(self.hass)
        for entity_id in counters.kwh:
            described = {
                **{"statistic_id": entity_id, "source": "recorder", "name": None},
                **{"has_sum": True, "mean_type": StatisticMeanType.NONE},
                **{"unit_class": "energy", "unit_of_measurement": "kWh"},
            }
            for table, step_s, since_s in (
                (Statistics, HOUR_S, 0),
                (StatisticsShortTerm, SLOT_S, counters.end_s - 2 * DAY_S),
            ):
                rows = [
                    {"start": datetime.fromtimestamp(start_s, UTC), "state": kwh, "sum": kwh - 100}
                    for start_s, kwh in counters.rows(entity_id, step_s, since_s)
                ]
                instance.async_import_statistics(described, rows, table)
        await instance.async_block_till_done()
        await (await async_get_manager(self.hass)).async_update(PREFERENCES)

    async def _http(self):
        async_initialize_recorder(self.hass)
        server = HomeAssistantHTTP(
            self.hass, None, None, None, ["127.0.0.1"], self.api_port, [], "modern"
        )
        await server.async_bind()
        await server.async_initialize(
            cors_origins=[],
            use_x_forwarded_for=False,
            login_threshold=-1,
            is_ban_enabled=False,
            use_x_frame_options=True,
        )

        async def stop(_event):
            await server.stop()

        self.hass.bus.async_listen_once("homeassistant_stop", stop)
        return server

    async def _before_start(self):
        if self.token is None:
            user = await self.hass.auth.async_create_user("Owner", group_ids=["system-admin"])
            refresh = await self.hass.auth.async_create_refresh_token(
                user,
                client_name="dayshape",
                token_type=TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN,
                access_token_expiration=timedelta(days=1),
            )
            self.token = self.hass.auth.async_create_access_token(refresh)
        await self.hass.http.start()
