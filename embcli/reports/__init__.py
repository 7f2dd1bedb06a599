"""Each result in words and tables. A report computes nothing and reads no file."""
