"""How often `diagnose` names the true mistake first, on int8 models and real photographs."""
