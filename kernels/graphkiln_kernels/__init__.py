"""The intermediate representation, and the engines that turn it into native code."""
