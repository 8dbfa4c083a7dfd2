---
container_toolkit_version: null
container_toolkit_accept_visible_devices: false
