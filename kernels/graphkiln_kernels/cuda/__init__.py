"""Templates that write each primitive as a Triton kernel. Only `cubins` and `functions` import Triton."""
