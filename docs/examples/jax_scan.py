"""Accumulate a table inside a jitted `lax.scan`, over batches that are sharded across all devices.

To simulate several devices on a CPU: XLA_FLAGS=--xla_force_host_platform_device_count=4
"""

import jax
import jax.numpy as jnp

import xmetrics as xm

BATCH_COUNT, BATCH_SIZE, FEATURE_COUNT, CLASS_COUNT = 50, 256 * jax.device_count(), 16, 10
jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",)))

centroid_key, label_key, noise_key = jax.random.split(jax.random.key(0), 3)
centroids = jax.random.normal(centroid_key, (CLASS_COUNT, FEATURE_COUNT))
labels = jax.random.randint(label_key, (BATCH_COUNT, BATCH_SIZE), 0, CLASS_COUNT)
features = centroids[labels] + jax.random.normal(noise_key, (*labels.shape, FEATURE_COUNT))
batches = jax.device_put((features, labels), jax.P(None, "data"))


@jax.jit
def evaluate_epoch(table, batches):
    def add_batch(table, batch):
        features, labels = batch
        logits = features @ centroids.T - jnp.sum(centroids**2, axis=1) / 2
        table = table.update(labels, logits, cluster_axis=1)
        return table, table.score("nmi")

    return jax.lax.scan(add_batch, table, batches)


table, running_nmi = evaluate_epoch(xm.Contingency(CLASS_COUNT, CLASS_COUNT), batches)
table.validate()  # raises if a label was out of range or a logit NaN
print(f"{int(table.counts.sum()):,} samples on {jax.device_count()} device(s)")
print(f"NMI {running_nmi[-1]:.3f}, accuracy {table.score('accuracy'):.3f}")
