"""The rules for tiles. They are imported only for a kernel that has one."""
