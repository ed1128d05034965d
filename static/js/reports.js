import { drawPrepared } from "./charts.js";
import { byId, embedded } from "./dom.js";

if (byId("chart")) drawPrepared(byId("chart"), embedded("figure"));
