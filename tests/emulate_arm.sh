#!/usr/bin/env bash
# Makes FOLDER/python, an AArch64 Python under qemu that runs this checkout, for `pytest --arm-python`.
# It needs uv, and Debian's qemu-user and debootstrap. Run it as root.
set -euo pipefail
folder=$(realpath "${1:?usage: emulate_arm.sh FOLDER}") checkout=$(realpath "$(dirname "$0")/..")
if [ ! -d "$folder/arm" ]; then
    debootstrap --arch=arm64 --variant=minbase --include=python3,libstdc++6 --download-only bookworm "$folder/boot"
    for package in "$folder"/boot/var/cache/apt/archives/*.deb; do dpkg -x "$package" "$folder/arm"; done
fi
uv pip install --target "$folder/site" --python-version 3.11 --python-platform aarch64-manylinux_2_28 \
    --requirements "$checkout/pyproject.toml"
# The default CPU signs pointers, which is slow to emulate. With -0, the processes that Python starts come here too.
cat > "$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/arm/usr" PYTHONPATH="$checkout/client:$checkout/kernels:$checkout/server:$folder/site"
exec qemu-aarch64 -cpu neoverse-n1 -L "$folder/arm" -0 "$folder/python" "$folder/arm/usr/bin/python3.11" "\$@"
END
chmod +x "$folder/python"
