"""The toolkit brings this package along."""

import yaml


class YAML:
    def __init__(self, typ):
        self.load = yaml.safe_load
