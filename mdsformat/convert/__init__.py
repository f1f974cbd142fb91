"""Files and dataframes in and out, and writing in parallel."""
