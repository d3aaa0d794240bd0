"""Running a trained tracker."""
