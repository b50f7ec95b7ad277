"""Library functions restated in ones that have derivatives, for capture to inline under `grad`."""
