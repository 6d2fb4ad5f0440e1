version: v2
lint:
  use: [STANDARD]
  # The Open Inference Protocol is not ours to name.
  ignore: [inference]
  ignore_only:
    # oneDNN numbers its kinds of op and its fpmath modes from zero, and these enums keep its numbers.
    ENUM_ZERO_VALUE_SUFFIX: [graphkiln/v1/graph.proto]
