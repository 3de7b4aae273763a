"""From fits to tables that agree with each other, and that disclose no one."""
