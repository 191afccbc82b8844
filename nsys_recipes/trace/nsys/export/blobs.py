"""Turn the binary payloads of NCCL's ranges into the JSON that `nsys export` would give for them.

nsys takes about 0.2 ms to write each payload as JSON, which can be a third of a whole export. Yet a
job repeats a few distinct payloads, and each is a flat record of integers. Anything else is left to
nsys.
"""

import json
import struct
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .tables import NVTX

SCHEMA_TABLES = (
    _SCHEMAS := "NVTX_PAYLOAD_SCHEMAS",
    _FIELDS := "NVTX_PAYLOAD_SCHEMA_ENTRIES",
    _ENUMS := "NVTX_PAYLOAD_ENUMS",
)

# What nsys puts before a payload: its domain, its schema, its size, and where in the blob it
# begins. This is not documented, so all four are checked.
_HEADER = struct.Struct("<4Q")

# These numbers are from NVTX's nvToolsExtPayload.h. The types are int, unsigned, the integers of
# 32 and 64 bits, and size_t.
_STATIC_SCHEMA = 1
_FORMAT_BY_TYPE = {5: "<i", 6: "<I", 15: "<i", 16: "<I", 17: "<q", 18: "<Q", 22: "<Q"}

_Row = dict[str, Any]


class _NotPlain(Exception):
    """The error for a payload that is no flat record of integers, or has an unexpected layout."""


def _read(path: Path) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file).read(use_threads=False)


def _rows_by_schema(folder: Path, table: str) -> dict[tuple[int, int], list[_Row]]:
    """Group a table's distinct rows by domain and schema. Each process can list them again."""
    path = folder / f"{table}.parquet"
    by_schema: dict[tuple[int, int], list[_Row]] = {}
    for row in _read(path).to_pylist() if path.exists() else ():
        rows = by_schema.setdefault((row["domainId"], row["schemaId"]), [])
        if row not in rows:
            rows.append(row)
    return by_schema


class _Schemas:
    """The layouts of one export's payloads."""

    def __init__(self, folder: Path) -> None:
        self._schemas, self._fields, self._enums = (
            _rows_by_schema(folder, table) for table in SCHEMA_TABLES
        )

    def as_json(self, blob: bytes) -> str:
        """Decode one payload. An enumeration is given by its bytes, as nothing reads its name."""
        domain, schema_id, size, start = _HEADER.unpack_from(blob)
        (schema,) = self._schemas[domain, schema_id]
        fields = self._fields[domain, schema_id]
        is_one_record = start == _HEADER.size and size == schema["payloadSize"] == len(blob) - start
        is_static = schema["type"] == _STATIC_SCHEMA and len(fields) == schema["numEntries"]
        if not (is_one_record and is_static):
            raise _NotPlain

        values: dict[str, int | str] = {}
        for field in fields:
            offset_is_implied = field["idx"] and not field["offset"]  # by rules of alignment
            if field["flags"] or offset_is_implied:
                raise _NotPlain
            value = blob[start + (field["offset"] or 0) :]
            if enums := self._enums.get((domain, field["type"])):
                values[field["name"]] = value[: enums[0]["size"]].hex()
            else:
                (values[field["name"]],) = struct.unpack_from(_FORMAT_BY_TYPE[field["type"]], value)
        return json.dumps(values)


def add_json(folder: Path) -> bool:
    """Fill `jsonText` in a Parquet export that was made with --include-blobs.

    Returns False, and changes nothing, unless every payload could be decoded.
    """
    path = folder / f"{NVTX}.parquet"
    if not path.exists():
        return True
    try:
        ranges = _read(path)
        blobs = ranges["binaryData"].cast(pa.large_binary()).combine_chunks().dictionary_encode()
        if not len(blobs.dictionary):
            return True
        distinct = list(map(_Schemas(folder).as_json, blobs.dictionary.to_pylist()))
    except (_NotPlain, KeyError, ValueError, TypeError, struct.error):
        return False

    texts = pa.array(distinct, pa.large_string()).take(blobs.indices)
    own = ranges["jsonText"].cast(pa.large_string())  # an application can attach JSON itself
    ranges = ranges.drop_columns(["binaryData", "jsonText"])
    with path.open("wb") as file:
        pq.write_table(ranges.append_column("jsonText", pc.coalesce(texts, own)), file)
    return True
