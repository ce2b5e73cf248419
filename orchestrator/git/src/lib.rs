//! A colony's worktree and git view, and the way from there to a pushed branch.
