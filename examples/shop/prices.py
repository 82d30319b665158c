CENTS = {"tea": 450, "scone": 300}
