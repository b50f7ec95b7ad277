"""The forms that a call can take, from inlined to opaque. Start with `dispatch`."""
