"""The release of this package, and the format of the bundles that it writes."""

VERSION = "0.3.0"

# Raised only when an old bundle needs a migration. New tables, columns and keys need none.
BUNDLE_FORMAT = 1
