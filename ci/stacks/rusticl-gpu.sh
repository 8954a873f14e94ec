# Rusticl posing as a GPU, so that arrays are copied and failures come late; and without float64,
# as it is by default.

# shellcheck source=ci/stacks/rusticl.sh
source ci/stacks/rusticl.sh
export RUSTICL_DEVICE_TYPE=gpu RUSTICL_FEATURES=
