"""The bundled data sets; read them through :mod:`tramdag_sm.datasets`."""
