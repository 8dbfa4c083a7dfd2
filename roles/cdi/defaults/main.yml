---
cdi_generator: auto
