"""Real Home Assistant in a thread, with its real MQTT client on a real broker.

Its web server and mDNS are left out: they would listen on every interface, and we need neither.
"""

import asyncio
import threading
from types import SimpleNamespace

import yaml
from aiohttp import ThreadedResolver
from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.config import async_hass_config_yaml
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers.aiohttp_client import DATA_RESOLVER
from homeassistant.setup import async_setup_component

from tests.support.mosquitto import wait_for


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
        hass.http = SimpleNamespace(register_view=lambda _view: None)
        hass.config.components.update(["http", "file_upload"])
        hass.data[DATA_RESOLVER] = ThreadedResolver()
        await async_process_ha_core_config(hass, config["homeassistant"])
        for domain in ("homeassistant", "persistent_notification", "mqtt", *config):
            assert await async_setup_component(hass, domain, config), domain
        if not hass.config_entries.async_entries("mqtt"):
            await hass.config_entries.async_add(self._mqtt_entry())
        await hass.async_start()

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
