"""The only code that runs inside nnsight contexts, and so travels to NDIF's sandbox.

A trace is `function(model, **plain_data) -> plain data on the CPU`. The sandbox holds a model with no
weights and reports no error when these rules are broken:

- Assign a module's output. An in-place edit can be lost.
- Call a module to use its weights. `module.weight` is garbage.
- Get logits through `call_head`, and skip the head itself. Each value that is read crosses a socket.
- Reach a block and its components through `read_site` and `write_site`. Some return tuples.
- Let a trace run to its end. `tracer.stop()` derails the traces that follow it in a job.
- Take devices from activations. `model.device` is `meta`.
- Use only torch, math and the functions of `interv.traces` and `interv.methods`. Import nothing in
  a function, construct no class of ours, and take no gradient through the model.
"""
