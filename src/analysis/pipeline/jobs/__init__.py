"""The jobs that any study needs. A job reruns when its module's imports are edited, so each stage has its own."""
