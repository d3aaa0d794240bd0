"""The read-once tracker. Its encoder reads each turn alone and never sees the state; only a small head does."""
