"""Run once for each rank: global tensors, saved whole by OneFlow and by us, and rank by rank."""

import ckpt
import numpy as np
import oneflow as flow

rank = flow.env.get_rank()
everywhere = flow.placement("cpu", list(range(flow.env.get_world_size())))
base = flow.tensor(np.arange(35, dtype="float32").reshape(5, 7))
base = base.to_global(everywhere, flow.sbp.broadcast)
state = {
    "rows": base.to_global(sbp=flow.sbp.split(0)),
    "columns": base.to_global(sbp=flow.sbp.split(1)),
    "sum": flow.full((3,), rank + 1.0).to_global(everywhere, flow.sbp.partial_sum),
    "same": base,
}
flow.save(state, "by-oneflow", global_dst_rank=0)
flow.save({name: tensor.to_local() for name, tensor in state.items()}, f"local-{rank}")
ckpt.save(state, f"by-us-{rank}.pt", global_dst_rank=1)
