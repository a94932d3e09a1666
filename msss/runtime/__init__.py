"""What every layer needs to run: tasks, compilation, progress, atomic files and locks."""
