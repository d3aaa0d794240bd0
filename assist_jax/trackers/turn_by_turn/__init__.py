"""What AUX-DST, STAR and SOM-DST share. They read the previous state as text, so they track one turn at a time."""
