import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gametape.logs.reading import Logs
from gametape.logs.settings import DataSettings


@pytest.fixture
def save(tmp_path):
    """Returns a function that writes records in the file name's format, or a string verbatim."""

    def save_records(records, name="logs.jsonl", encoding="utf-8", delimiter=None):
        path, suffix = tmp_path / name, name.removesuffix(".gz").rpartition(".")[2]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(records, str):
            text = records
        elif suffix == "parquet":
            pq.write_table(pa.Table.from_struct_array(pa.array(records)), path)
            return path
        elif suffix == "json":
            text = json.dumps(records, indent=1)
        elif suffix == "jsonl":
            text = "\n".join(r if isinstance(r, str) else json.dumps(r) for r in records)
        else:
            columns = dict.fromkeys(key for record in records for key in record)
            delimiter = delimiter or {"csv": ",", "tsv": "\t"}[suffix]
            writer = csv.DictWriter(buffer := io.StringIO(), columns, delimiter=delimiter)
            writer.writeheader()
            writer.writerows(records)
            text = buffer.getvalue()
        data = text.encode(encoding)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return save_records


@pytest.fixture
def read(save):
    def read_records(records, name="logs.jsonl", keep=(), **settings):
        read_records.logs = Logs(save(records, name), DataSettings(**settings), keep=keep)
        return list(read_records.logs)

    return read_records
