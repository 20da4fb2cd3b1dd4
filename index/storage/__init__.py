"""The LMDB schema, record formats, transactions, snapshots and hash segments."""
