"""What a program is made of: symbolic sizes, scalar expressions and tensor primitives."""
