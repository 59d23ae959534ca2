"""The array layer. Each module uses only those above it in this list.

- `dtypes`, `layouts`, `places`: types, strides, and elements in a buffer.
- `scopes`, `numbers`, `nodes`: expressions, and the trace or recording that they belong to.
- `elementwise`, `reductions`, `products`, `strided`: NumPy's operations, from nodes to nodes.
- `programs`, `copies`, `evaluation`: computing a node on its device.
- `checks`, `hazards`: what must happen around each operation on a queue.
- `views`, `assignment`, `reading`, `indexing`, `mappings`: arrays' identity, writes and reads.
- `transfers`, `operators`, `array`: the array that users hold.
- `containers`, `captures`, `tracing`, `jit`: traced functions.
"""
