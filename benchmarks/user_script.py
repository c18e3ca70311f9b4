"""What a careful user would write with pyarrow and a peer: two streamed passes, from Parquet to Parquet.

Reading and writing are tuned, and overlap the clustering on their own threads.

    python benchmarks/user_script.py minibatch|betula|faiss INPUT OUTPUT K
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH_ROWS = 8192
GROUP_BATCHES = 16


def read(path, dtype):
    """Lists of batches with their rows, each list read while the one before is in use."""
    batches = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20).iter_batches(
        BATCH_ROWS, use_threads=False
    )

    def group():
        taken = [batch for _, batch in zip(range(GROUP_BATCHES), batches, strict=False)]
        return [(batch, batch.to_tensor().to_numpy().astype(dtype, copy=False)) for batch in taken]

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(group)
        while ready := coming.result():
            coming = reader.submit(group)
            yield ready


def minibatch(path, k):
    import sklearn
    from sklearn.cluster import MiniBatchKMeans

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    model = MiniBatchKMeans(k, random_state=0, compute_labels=False)
    for group in read(path, np.float32):
        for _, rows in group:
            model.partial_fit(rows)
    return model.predict


def betula(path, k):
    from betula_cluster import Betula

    model = Betula(
        n_clusters=k, method="kmeans", feature="spherical", max_leaves=2000, branching=16, leaf_cap=16
    )
    for group in read(path, np.float32):
        model.partial_fit(np.concatenate([rows for _, rows in group]))
    model.partial_fit()
    return model.predict


def faiss(path, k):
    """Trains on a sample, which a first pass takes from across the file."""
    import faiss

    step = max(1, pq.read_metadata(path).num_rows // (256 * k))
    sample = np.concatenate([rows[::step].copy() for group in read(path, np.float32) for _, rows in group])
    model = faiss.Kmeans(sample.shape[1], k, seed=0)
    model.train(sample)
    return lambda rows: model.index.search(rows, 1)[1].ravel()


def main(peer, source, target, k):
    predict = {"minibatch": minibatch, "betula": betula, "faiss": faiss}[peer](source, int(k))
    schema = pq.read_schema(source).append(pa.field("cluster", pa.int32()))
    with (
        pq.ParquetWriter(target, schema, use_dictionary=["cluster"], compression="none") as writer,
        ThreadPoolExecutor(1) as writing,
    ):
        written = writing.submit(int)
        for group in read(source, np.float32):
            labels = predict(np.concatenate([rows for _, rows in group])).astype(np.int32)
            table = pa.Table.from_batches([batch for batch, _ in group]).append_column("cluster", [labels])
            written.result()
            written = writing.submit(writer.write_table, table)
        written.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
