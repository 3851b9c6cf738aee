"""Wrapped keys, the files that hold or name them, and the lab's throwaway keys."""
