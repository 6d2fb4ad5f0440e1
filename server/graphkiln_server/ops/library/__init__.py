"""The tensor library that both op sets are written in. It builds primitives and checks shapes."""
