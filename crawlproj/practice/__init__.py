"""The bundled practice site: countries from GeoNames, and invented films in GBK."""

HOST = "practice.invalid"  # RFC 6761 keeps .invalid from ever naming a real host.
COUNTRIES_PATH = "/"
MOVIES_PATH = "/html/gndy/dyzz/index.html"
