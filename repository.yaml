# Makes this repository a Home Assistant add-on repository. The add-on's manifest is config.yaml.
name: Earmark
